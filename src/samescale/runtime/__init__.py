"""Everything that applies a signature: loading, reading samples, diagnosing, adapting to a table, and their reports.

It needs only NumPy, msgspec, python-calamine and pure-Python libraries, and starts no thread, so it runs under Pyodide.
"""
