"""The templates of layouts that `tdtui new` writes."""

BARE_MAP_TEMPLATE = ".......\n.##.##.\nS..#..G\n..PPP..\n"
LAYOUT_TEMPLATE = '''\
# Keep this open beside the lab, which learns the world afresh each time you save.
title = "My world"
description = "Is the short way through the mud worth it?"

# . floor   # wall   S start   G goal
# P pit: -100, ends the episode   C cliff: -100, back to the start
map = """
.......
.##.##.
S..~..G
..PPP..
"""

step_reward = -1    # any reward may be a list of equally likely values: [-12, 10]
# bump_reward = -1  # for walking into a wall or the edge; step_reward unless given
# slip = 0.2        # chance of moving at a right angle instead, half to each side
# wind = [0, 0, 1, 1, 0, 0, 0]  # cells pushed up (negative: down), by column
# wind_noise = 0.5  # chance that the wind is one cell stronger or weaker
# moves = 8         # with diagonals

# A tile's table changes only the keys that it names.
[tiles.G]
reward = 10

# Any character can be a tile.
[tiles."~"]
name = "mud"
reward = -3
# ends = true       # ends the episode
# jump = "S"        # to a cell with this character
# when = "leave"    # acts on the step after it is entered

[agent]
algo = "q-learning"  # or "sarsa", "expected-sarsa", "double-q", ...
alpha = 0.5
gamma = 1.0
epsilon = 0.1
episodes = 500
'''
TABLE_TEMPLATE = """\
# A row is one outcome of an action. The first state is the start; one with no rows is terminal.
# The probabilities of each state and action sum to 1. Fractions such as 1/3 work.
state,action,next_state,probability,reward
rested,work,tired,1,-1
tired,rest,rested,1,-1
tired,work,done,2/3,10
tired,work,ill,1/3,-5
rested,rush,done,0.4,10
rested,rush,tired,0.6,-2
"""
