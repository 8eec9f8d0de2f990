"""Loads a spreadsheet in one cell and gets a chart from the next.

The guest needs pandas, openpyxl and matplotlib.
"""

import fumehood

PNG = b"\x89PNG"

with fumehood.Sandbox(ro="examples/sales.csv", timeout=120) as box:
    python = box.interpreter()

    def run(code):
        cell = python.run(code)
        assert (cell.error, cell.stderr) == (None, ""), cell
        return cell

    run("import pandas as pd; pd.read_csv('sales.csv').to_excel('sales.xlsx', index=False)")
    assert run("sales = pd.read_excel('sales.xlsx'); len(sales)").value == "12"
    assert [image[:4] for image in run("sales.plot()").images] == [PNG]

    # Each figure is shown once, in the order in which it was made, however the code asks for it.
    run("import matplotlib; matplotlib.use('Agg'); import matplotlib.pyplot as plt")
    flat, curved = run("plt.plot([1, 1]); plt.show(); plt.plot([1, 4, 9]); plt.gcf()").images
    assert run("plt.plot([1, 1])").images == [flat] != [curved]
    assert run("plt.plot([1]); plt.savefig('kept.png'); plt.close()").images == []
    assert "ValueError" in python.run("plt.title('$x^$')").error
    assert [image[:4] for image in run("import PIL.Image; PIL.Image.open('kept.png')").images] == [PNG]
print("the notebook works")
