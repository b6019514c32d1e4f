"""Reading and writing tables: delimited text, workbooks, series matrices and data frames."""
