"""The config sections that describe an agent, their presets, and the update schedule that follows from them."""
