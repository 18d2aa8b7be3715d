"""The functions of `gemmpick.experiments`. Each checks its arguments before its slow imports."""
