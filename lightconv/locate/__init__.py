"""From whatever the user typed to a kind of file and its companions, or to a diagnosis."""
