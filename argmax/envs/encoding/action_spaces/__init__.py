"""Action spaces of several dimensions: their bins, their units and their masks."""
