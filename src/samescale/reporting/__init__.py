"""Reports and terminal text for every result type. The view model and the templates are in `runtime.report`."""
