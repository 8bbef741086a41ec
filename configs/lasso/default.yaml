target: number  # the label as a number, or "classes" for the multi-class form
