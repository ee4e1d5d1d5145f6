"""Checks of a user's own implementation, from a trace of its updates or from its rule file.

The audit of a trace goes through these modules, in this order:

trace_reader, labels    parse the CSV file, and list which labels may be one state or action
trace                   hold the columns, and find where runs and episodes end
intervals, replay       rebuild the values that each update read, within the log's rounding
causes, hypotheses      predict what a right or a mistaken program would have logged
recording               select the updates among the steps that `RecordUpdates` wrote
fitting, search         find the simplest hypotheses that fit every row
transition_check        check that the transitions are possible in a layout
verdict                 decide between right, wrong and cannot tell
learning_warnings       look for signs that a right program does not learn
messages                describe the verdict

The check of a rule file has these:

rule_findings           call the user's rule and the built-in one, and compare their tables
step_check              try single transitions, and explain a difference with the hypotheses
episode_check           replay whole episodes, and explain a difference with `rule_variants`
choose_check            test that `choose` is ε-greedy
rule_check              select the checks, and form the verdict
"""
