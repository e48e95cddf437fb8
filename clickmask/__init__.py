"""Click or drag a box, get a mask: the library under the backend and the workers."""
