# No terms, for a recipe that lists all of its own.
{}
