# Times fixest for peers.py. The arguments are the formula, the family, and the numbers
# of rows and of factors, then the columns' names, factors first. Standard input holds
# the columns and then tolerances, all as doubles. Each tolerance is answered with the
# seconds and the rows' margins.
library(fixest)
setFixest_nthreads(1)
setFixest_notes(FALSE)
given <- commandArgs(trailingOnly = TRUE)
model <- as.formula(given[1])
family <- given[2]
rows <- as.integer(given[3])
input <- file("stdin", "rb")
output <- file("/dev/stdout", "wb", raw = TRUE)
data <- data.frame(sapply(given[-(1:4)], \(name) readBin(input, "double", rows),
                          simplify = FALSE))
for (column in seq_len(as.integer(given[4]))) {
  data[[column]] <- factor(as.integer(data[[column]]))
}

fit <- function(data, tol) {
  if (family == "gaussian") {
    feols(model, data, fixef.tol = tol, fixef.rm = "none", warn = FALSE)
  } else {
    feglm(model, data, family, fixef.tol = tol, glm.tol = tol, glm.iter = 100,
          warn = FALSE)
  }
}
answer <- function(values) {
  writeBin(as.double(values), output)
  flush(output)
}

# So few rows may not determine the model.
for (warm_up in 1:2) try(fit(head(data, 2000), 0.1), silent = TRUE)
answer(0)
while (length(tol <- readBin(input, "double"))) {
  gc()
  start <- Sys.time()
  fitted <- fit(data, tol)
  seconds <- difftime(Sys.time(), start, units = "secs")
  margins <- rep(NaN, rows)
  margins[obs(fitted)] <- predict(fitted, type = "link")
  answer(c(as.double(seconds), margins))
}
