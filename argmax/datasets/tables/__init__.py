"""Tables of logged steps: CSV files, workbooks, Parquet and DataFrames."""
