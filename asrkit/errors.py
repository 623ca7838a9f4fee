"""The one exception that users are meant to see."""


class UserError(Exception):
    """Bad input. The message names the place, the cause and the remedy; the command line prints only that."""


def damaged(path: object) -> UserError:
    return UserError(f"{path}: damaged, or from another model; copy the model folder again")
