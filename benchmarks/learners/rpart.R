# rpart's complete procedure: ten folds, five surrogates and the one-standard-error rule.
library(rpart)
arguments <- commandArgs(trailingOnly = TRUE)
samples <- read.csv(arguments[2], na.strings = "", stringsAsFactors = TRUE)
print_lines <- function(...) { writeLines(as.character(c(...))); flush(stdout()) }

if (arguments[1] == "fit") {
  if (is.integer(samples$target)) samples$target <- factor(samples$target)
  set.seed(0)
  print_lines("started")
  # maxcompete = 0, because rpart uses competitor splits only in its summary.
  unpruned <- rpart(target ~ ., samples, xval = 10, maxsurrogate = 5, maxcompete = 0, y = FALSE)
  cp_table <- unpruned$cptable
  best <- which.min(cp_table[, "xerror"])
  selected <- which(cp_table[, "xerror"] <= cp_table[best, "xerror"] + cp_table[best, "xstd"])[1]
  model <- prune(unpruned, cp = cp_table[selected, "CP"])
  print_lines("stopped", sum(model$frame$var == "<leaf>"), paste("rpart", packageVersion("rpart")))
  saveRDS(model, arguments[3], compress = FALSE)
} else {
  model <- readRDS(arguments[3])
  prediction_type <- if (model$method == "class") "class" else "vector"
  print_lines(as.vector(predict(model, samples, type = prediction_type)))
}
