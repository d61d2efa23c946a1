"""The rules and the layout of the data that the shell's tests share."""

import neurosym_har as nh

RULES = nh.load_program("presence").text
SWAPPED_RULES = RULES.replace("walk)", "_)").replace("run)", "walk)").replace("_)", "run)")
# Each file has 60 windows of 2 s, one a second. The last file runs at 10-19 s and 40-44 s, else walks.
ACTIVITIES = ["walk", "run", "jump", "sit", "empty"]
RUNNING_SECONDS = [*range(10, 20), *range(40, 45)]
