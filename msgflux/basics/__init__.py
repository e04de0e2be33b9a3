"""Helpers that know nothing of modules or calls.

`_arguments` checks what users pass to constructors, `_callables` inspects functions, `_files`
writes atomically, and `_paths`, `_text` and `_json` are for dotted paths, shown text and JSON data.
"""

__all__: list[str] = []
