"""Tasks made from recorded datasets."""
