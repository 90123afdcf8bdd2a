"""For commands whose own flags may follow the job's name, so that a user's command needs `--`."""

import click


class BeforeACommand(click.Command):
    """Adds to the error for an unknown flag that `--` may be missing."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_dashes = "--" in args
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if has_dashes:
                raise
            advice = "If it is a flag of your command, put -- before the command."
            raise click.UsageError(f"{error.format_message()}\n{advice}", ctx) from None
