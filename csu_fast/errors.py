"""The errors that bad input raises."""


class InputError(ValueError):
    """A file or array cannot be used. The message names it and gives the cause."""

    def __init__(self, source: object, cause: object) -> None:
        super().__init__(source, cause)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


class TrainingError(RuntimeError):
    """Training could not produce a usable model."""
