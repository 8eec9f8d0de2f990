//! `fumehood syscalls`.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use super::print;
use crate::Result;
use crate::kernel::table::{self, Route, Row, Test};
use crate::policy::select;

#[derive(clap::Args)]
pub struct Args {
    /// Show only these syscalls and @groups
    #[arg(value_name = "SYSCALL")]
    only: Vec<String>,
    /// Print the rows as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args) -> Result<ExitCode> {
    let rows =
        if args.only.is_empty() { table::ROWS.iter().collect() } else { select(&args.only.join(","))? };
    print(|out| {
        if args.json {
            writeln!(out, "{:#}", rows.into_iter().map(to_json).collect::<Value>())
        } else {
            write_table(out, &rows)
        }
    })
}

fn write_table(out: &mut dyn Write, rows: &[&Row]) -> io::Result<()> {
    writeln!(out, " NR  {:23} {:13} {:21} WHY", "NAME", "GROUP", "ROUTE")?;
    for row in rows {
        let mut route = row.route.name().to_owned();
        if row.route == Route::Deny {
            route += &format!(" {:?}", row.errno());
        }
        if !row.direct_if.is_empty() {
            route.insert_str(0, "direct or ");
        }
        writeln!(out, "{:3}  {:23} @{:12} {route:21} {}", row.number, row.name, row.group, row.why)?;
    }
    Ok(())
}

fn to_json(row: &Row) -> Value {
    let test = |test: &Test| {
        let arg = &row.args[test.arg];
        let values: Vec<_> = test.values.iter().map(|value| arg.kind.describe((*value).into())).collect();
        json!({ "arg": arg.name, "mask": test.mask, if test.negated { "not_in" } else { "in" }: values })
    };
    json!({
        "name": row.name,
        "number": row.number,
        "group": row.group,
        "args": row.args.iter().map(|arg| json!({ "name": arg.name, "type": arg.kind.to_string() })).collect::<Value>(),
        "route": if row.route == Route::Deny && row.may_be_direct() { Route::Direct } else { row.route }.name(),
        "direct_if": row.direct_if.iter().map(test).collect::<Value>(),
        "except_if": row.except_if.iter().map(test).collect::<Value>(),
        "otherwise": (!row.direct_if.is_empty()).then(|| row.route.name()),
        "errno": (row.route == Route::Deny).then(|| format!("{:?}", row.errno())),
        "probe": row.probe,
        "unimplemented": row.unimplemented,
        "why": row.why,
    })
}
