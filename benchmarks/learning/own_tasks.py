"""Three tasks in raw units, as a user would write them. Each has a good rule, whose numbers were found by search.

With `by_hand=True`, a task's observations and rewards are scaled to about 1, as a careful user would do it.
"""

import gymnasium
import numpy as np
from gymnasium import spaces


class Inventory(gymnasium.Env):
    """Order stock each week, for 52 weeks of seasonal demand. An order arrives a week later."""

    LOT = 8_000
    ROOM = 100_000
    WEEKS = 52
    PRICE = 1.0
    COST = 0.5
    DELIVERY = 2_500
    HOLDING = 0.05
    REWARD_UNIT = 10_000

    def __init__(self, by_hand=False):
        self.by_hand = by_hand
        self.reward_unit = self.REWARD_UNIT if by_hand else 1
        self.observation_space = spaces.Box(0, np.inf, (4,))
        self.action_space = spaces.Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.np_random.uniform(0, 40_000)
        self.week = 0
        self.phase = self.np_random.uniform(0, 2 * np.pi)
        return self._observation(), {}

    def step(self, action):
        sold = min(self.stock, self._forecast() * self.np_random.gamma(16, 1 / 16))
        ordered = action * self.LOT
        profit = self.PRICE * sold - self.COST * ordered - self.DELIVERY * (action > 0)
        profit -= self.HOLDING * (self.stock - sold)
        self.stock = min(self.stock - sold + ordered, self.ROOM)
        self.week = self.week + 1
        return self._observation(), profit / self.reward_unit, self.week == self.WEEKS, False, {}

    def rule(self, reorder=1.75, up_to=4.6):
        """The heuristic's action: if stock is below `reorder` weeks of demand, order up to `up_to` weeks of it.

        Near the end, order only what can still be sold.
        """
        forecast = self._forecast(1)
        weeks_left = self.WEEKS - self.week
        if self.stock > reorder * forecast or weeks_left < 2:
            return 0
        return int(np.clip(round((min(up_to, weeks_left) * forecast - self.stock) / self.LOT), 0, 6))

    def _forecast(self, weeks_ahead=0):
        return 15_000 + 8_000 * np.sin(self.phase + 2 * np.pi * (self.week + weeks_ahead) / 26)

    def _observation(self):
        values = np.array([self.stock, self._forecast(), self._forecast(4), self.WEEKS - self.week], np.float32)
        return values / np.float32([30_000, 15_000, 15_000, 26]) if self.by_hand else values


class Battery(gymnasium.Env):
    """Sell, hold or buy electricity each hour, for four days, at a price with a daily swing and lasting surprises."""

    CAPACITY = 100_000
    RATE = 25_000
    HOURS = 96
    EFFICIENCY = 0.9
    REWARD_UNIT = 3_000

    def __init__(self, by_hand=False):
        self.by_hand = by_hand
        self.reward_unit = self.REWARD_UNIT if by_hand else 1
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge = 0
        self.hour = 0
        self.surprise = 0.0
        return self._observation(), {}

    def step(self, action):
        change = np.clip((action - 1) * self.RATE, -self.charge, self.CAPACITY - self.charge)
        profit = -change * self._price() * (self.EFFICIENCY if change < 0 else 1)
        self.charge = self.charge + change
        self.hour = self.hour + 1
        self.surprise = 0.7 * self.surprise + self.np_random.normal(0, 0.015)
        return self._observation(), profit / self.reward_unit, False, self.hour == self.HOURS, {}

    def rule(self, buy=0.08, sell=0.16):
        """The heuristic's action: buy below the price `buy`, and sell above the price `sell`."""
        return 2 if self._price() < buy else 0 if self._price() > sell else 1

    def _price(self):
        return 0.12 - 0.07 * np.sin(2 * np.pi * self.hour / 24) + self.surprise

    def _observation(self):
        values = np.array([self.charge, self._price(), self.hour % 24], np.float32)
        return (values - np.float32([50_000, 0.12, 12])) / np.float32([40_000, 0.05, 7]) if self.by_hand else values


class Courier(gymnasium.Env):
    """Walk a map to one of two customers. The picture shows where they are, and the numbers what each one pays.

    Each step costs money, and the mask forbids walking off the map.
    """

    SIDE = 6
    CELL = 2
    STEP_COST = 500
    MOST_STEPS = 30
    MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
    REWARD_UNIT = 5_000

    def __init__(self, by_hand=False):
        self.by_hand = by_hand
        self.reward_unit = self.REWARD_UNIT if by_hand else 1
        self.observation_space = spaces.Dict(
            map=spaces.Box(0, 255, (self.SIDE * self.CELL, self.SIDE * self.CELL, 3), np.uint8),
            orders=spaces.Box(-np.inf, np.inf, (2,)),
            action_mask=spaces.MultiBinary(4),
        )
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(self.SIDE**2, 3, replace=False)
        self.place, *self.customers = np.transpose(np.divmod(cells, self.SIDE))
        self.orders = self.np_random.uniform(10_000, 100_000, 2)
        self.steps = 0
        return self._observation(), {}

    def step(self, action):
        assert self._mask()[action]
        self.place = self.place + self.MOVES[action]
        self.steps = self.steps + 1
        fee = self._fees()[self._distances() == 0].sum()
        reward = (fee - self.STEP_COST) / self.reward_unit
        return self._observation(), reward, bool(fee), self.steps == self.MOST_STEPS, {}

    def rule(self):
        """The best action: head for the customer who pays the most after the costs, and not over the other one."""
        worth = np.full((self.SIDE + 2, self.SIDE + 2), -np.inf)  # of arriving in each cell, with a wall around them
        rows, columns = np.transpose(self.customers) + 1
        for _ in range(2 * self.SIDE + 2):
            neighbours = [np.roll(worth, move, axis=(0, 1)) for move in self.MOVES]
            worth[1:-1, 1:-1] = np.max(neighbours, axis=0)[1:-1, 1:-1] - self.STEP_COST
            worth[rows, columns] = self._fees()
        return int(np.argmax(worth[tuple((self.place + self.MOVES + 1).T)]))

    def _fees(self):
        return self.orders / 10

    def _distances(self):
        return abs(self.place - self.customers).sum(axis=1)

    def _mask(self):
        after = self.place + self.MOVES
        return ((after >= 0) & (after < self.SIDE)).all(axis=1).astype(np.int8)

    def _observation(self):
        cells = np.zeros((self.SIDE, self.SIDE, 3), np.uint8)
        for colour, (y, x) in enumerate([self.place, *self.customers]):
            cells[y, x, colour] = 255
        orders = (self.orders - 55_000) / 26_000 if self.by_hand else self.orders
        picture = cells.repeat(self.CELL, axis=0).repeat(self.CELL, axis=1)
        return {"map": picture, "orders": orders.astype(np.float32), "action_mask": self._mask()}
