"""Running a command as a KubeRay RayJob."""
