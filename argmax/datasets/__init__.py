"""Logged data to learn from: demonstration files, CSV and Parquet tables, and Minari datasets."""
