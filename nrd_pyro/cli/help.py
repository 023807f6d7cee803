"""A command's help, with its options in groups and the common ones first."""

from typing import Any

from typer.core import TyperCommand

# An option that no group names is a common one.
_GROUPS = {
    "The kind of target": "classify likelihood order exposure trials censored",
    "The inputs and the rows": "groups keep rising falling weights weight_kind warp extrapolate",
    "Series": "lags inputs time",
    "Reading the file": "missing header_row sheet encoding separator decimal date_format",
    "Time and hardware": "max_time validate jobs device seed",
    "The network and its prior": (
        "prior hidden search posterior restarts prune_weights chains draws width"
    ),
    "More output": "language plain details fdr rows force json",
}


class GroupedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = {name: title for title, names in _GROUPS.items() for name in names.split()}
        groups: dict[str, list[Any]] = {title: [] for title in ("Arguments", "Options", *_GROUPS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                is_needed = getattr(parameter, "required", False)
                groups[usual if is_needed else titles.get(str(parameter.name), usual)].append(
                    record
                )
        for title, records in groups.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
