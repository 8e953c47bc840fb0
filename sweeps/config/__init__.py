"""The sweep file: its model, its reading, and what it means for one trial."""
