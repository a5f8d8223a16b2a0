"""`cassikit list`."""

from cassikit.cli import flags


def command(as_json: flags.Json = False) -> None:
    """List the installed methods, weights, frameworks, denoisers and operators.

    --json adds each component's options, with their defaults, and each method's spec.
    """
    import json

    from cassikit.tasks.listing import list_all, listing_tables

    listing = list_all()
    if as_json:
        print(json.dumps(listing, indent=2))
    else:
        for table in listing_tables(listing):
            table.show()
