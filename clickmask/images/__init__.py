"""From a task's image URL to the pixels that the labeler sees."""
