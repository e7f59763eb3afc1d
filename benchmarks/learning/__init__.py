"""Studies and checks that train agents, each a command of its own, and the tasks that they train on."""
