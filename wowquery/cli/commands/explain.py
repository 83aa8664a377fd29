"""`wowquery explain`."""

import typer

from wowquery.cli import options
from wowquery.cli.output import as_table, write_json
from wowquery.cli.project import Project, model_named, require_data
from wowquery.model.exact import encode_json


async def explain(
    context: typer.Context,
    name: options.ModelName,
    text: options.QueryText = "{}",
    events: options.Events = False,
    tenant: options.Tenant = None,
    bodies: options.Bodies = False,
    strong: options.Strong = False,
    unbounded: options.Unbounded = False,
    format: options.FormatOption = None,
) -> None:
    """Show how a query would run, and the index that would speed it up."""
    asked, plane = options.read_query(text), Project.of(context).plane()
    model = model_named(plane, name)
    require_data(plane, [model])
    async with plane:
        gateway = plane.gateway
        access = options.trusted(gateway, tenant, strong, unbounded, bodies)
        explanation = await gateway.explain(options.records_of(gateway, model, events), asked, access)
    if as_table(format):
        from wowquery.cli.display.reports import show_explanation

        show_explanation(explanation)
    else:
        write_json(encode_json(explanation))
