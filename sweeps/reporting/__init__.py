"""Results for reading: tables, and the report page. Not named `report`, which is the command's function."""
