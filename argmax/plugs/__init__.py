"""Plugs are the parts of a run that a user may replace with code of their own, such as a target or an explorer."""
