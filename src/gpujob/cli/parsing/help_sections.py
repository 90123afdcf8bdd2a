"""Help that sorts a command's many flags under headings."""

from collections.abc import Mapping
from typing import Any

import click

from gpujob.cli.parsing.job_flags import JobFlag

_REST = "Other options"


class WithFlagSections(click.Command):
    """`sections` lists each heading's long flags, with spaces between. A `JobFlag` has its own."""

    def __init__(self, *args: Any, sections: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {
            max(parameter.opts, key=len).removeprefix("--"): row
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(ctx))
        }
        options = [flag.option for flag in self.params if isinstance(flag, JobFlag)]
        sections = {}
        for title in dict.fromkeys([*(option.section for option in options), *self._sections]):
            flags = self._sections.get(title, "").split()
            flags += [option.flag for option in options if option.section == title]
            sections[title] = [rows.pop(flag) for flag in flags if flag in rows]
        for title, chosen in (*sections.items(), (_REST, list(rows.values()))):
            if chosen:
                with formatter.section(title):
                    # Padded, so that the columns of all sections line up.
                    formatter.write_dl([(f"{flag:26}", text) for flag, text in chosen], col_max=26)
