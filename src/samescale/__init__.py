"""Portable gene-expression signatures: the classifier and its scale in one file.

`__init__.pyi` lists the public names. Each is imported on first access, so that a command loads only the modules that
it needs.
"""


def __getattr__(name: str) -> object:
    # Deferred too: the CLI cannot catch KeyboardInterrupt until this package has been imported.
    import lazy_loader

    lazy_getattr, _, public_names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=lazy_getattr, __all__=public_names)
    return public_names if name == "__all__" else lazy_getattr(name)


def __dir__() -> list[str]:
    import samescale

    return list(samescale.__all__)
