"""Reading and writing file formats. No statistics."""
