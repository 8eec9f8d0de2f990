"""Print the revenue of each region in a CSV file of sales."""

import csv
import sys
from collections import defaultdict
from decimal import Decimal


def revenue_by_region(path: str) -> dict[str, Decimal]:
    revenue: dict[str, Decimal] = defaultdict(Decimal)
    with open(path, newline="", encoding="utf-8-sig") as file:
        for sale in csv.DictReader(file):
            revenue[sale["region"]] += int(sale["units"]) * Decimal(sale["unit_price"])
    return revenue


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: summarise.py SALES.csv")
    revenue = revenue_by_region(sys.argv[1])
    for region, amount in sorted(revenue.items(), key=lambda item: item[1], reverse=True):
        print(f"{region:<8}{amount:>10,.2f}")
    print(f"{'Total':<8}{sum(revenue.values()):>10,.2f}")


if __name__ == "__main__":
    main()
