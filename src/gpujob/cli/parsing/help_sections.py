"""Help that sorts a command's many flags under headings."""

from collections.abc import Mapping
from typing import Any

import click

_REST = "Other options"


class WithFlagSections(click.Command):
    """`sections` has each heading's long flags, without dashes and with spaces between."""

    def __init__(self, *args: Any, sections: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {
            max(parameter.opts, key=len).removeprefix("--"): row
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx))
        }
        sections = {
            title: [rows.pop(flag) for flag in flags.split() if flag in rows]
            for title, flags in self._sections.items()
        }
        for title, chosen in (*sections.items(), (_REST, list(rows.values()))):
            if chosen:
                with formatter.section(title):
                    # Padded, so that the columns of all sections line up.
                    formatter.write_dl([(f"{flag:26}", text) for flag, text in chosen], col_max=26)
