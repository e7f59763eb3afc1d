"""Playing games with several players: matches against opponents, and against a person in the terminal."""
