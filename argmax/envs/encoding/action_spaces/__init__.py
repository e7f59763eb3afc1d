"""Actions of several dimensions: their choices, their units and their masks."""
