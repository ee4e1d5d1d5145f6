"""Update rules that users write themselves, in a file or as a Python function."""
