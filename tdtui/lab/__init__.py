"""The interactive lab without its screen: runs, undo, background work and saving.

Data
----

    Lab (state)
    ├── Experiment (experiment): a world, the user's settings and the active algorithm
    │   └── Timeline (timeline): one for each algorithm, with a script and checkpoints
    ├── UndoStack (undo): the experiments and runs that were reset or replaced
    └── Preferences, and the unsaved edits of the paint screen

`script` defines the user's changes and plays them, and `value_edits` passes values that were set by
hand between runs. `serialization` defines how a lab is stored, `archive` is the file container,
`migrations` upgrades old formats, and `autosave` decides when and where to write.

From a key to the screen
------------------------

1. The screen enters `Controller.handle_key`, which suspends the scheduler.
2. The key's action calls a method of `Commands`. That either changes the `Lab` directly, or starts
   a `Job` whose work is a generator from `navigation` or `breakpoints`.
3. The `Scheduler` advances the generator in slices on the event loop.
4. `Controller.schedule_refresh` has the `Analyzer` build a `RunReport` for each visible run, and
   then calls the screen's `on_refresh`.

What cannot be sliced is a function in `tasks`, and runs in a child process of the `WorkerPool`.
While `prediction_solver` waits there for exact values that a run needs, the scheduler runs no turn.

States of the scheduler
-----------------------

    state     condition             transitions
    idle      no job, not playing   toggle_play -> playing; start -> working
    playing   no job, is_playing    toggle_play, or an error -> idle; start -> working
    working   a job                 the job ends, fails or is cancelled -> idle, or playing if
                                    is_playing is still set; start replaces the job

After each job and each key, `Controller.start_pending_job` starts the job that is due, if any:
relearning, or else a replay of the last update.

States of relearning (`Lab.relearn_state`)
------------------------------------------

An edit of the layout or of the user's rule replaces runs with new ones whose `relearn_target` is
the episode that the old ones had reached. A run relearns only while it is visible.

    state          entered by                          cancel_relearning
    UP_TO_DATE     `relearn` reaching every target     does nothing
    AFTER_EDIT     an edit or an undo that replaces    restores the previous experiment, and pushes
                   the experiment                      the new one onto the undo stack
    AFTER_SWITCH   a switch to a run with a target,    switches back; the run keeps its target
                   also by a keep-table edit
    NO_ROLLBACK    loading a run that has a target     drops the target; the run stays where it is
    OTHER_RUN      showing a run with a target beside  leaves the side-by-side view
                   an up-to-date one

States of a loaded run (`Timeline.verification`)
------------------------------------------------

    state        condition                           transitions
    unverified   first_step > 0, not has_diverged    a replay matches a stored checkpoint ->
                                                     first_step falls; it differs -> diverged
    verified     first_step == 0, as in a new run    none
    diverged     has_diverged                        none; steps before first_step are unavailable
"""
