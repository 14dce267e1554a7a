# Times cv.glmnet for path_peers.py. The arguments are the family and the L1 share.
# Standard input holds vectors of doubles, each after its length. The answer is the
# seconds, and then for each class and alpha the intercept and the coefficients.
suppressMessages(library(glmnet))
given <- commandArgs(trailingOnly = TRUE)
input <- file("stdin", "rb")
take <- function() readBin(input, "double", readBin(input, "double"))
y <- take()
folds <- take()
alphas <- take()
offset <- take()
values <- take()
rows <- take()
starts <- take()
X <- if (length(starts)) {
  Matrix::sparseMatrix(rows, p = starts, x = values, index1 = FALSE)
} else {
  matrix(values, length(y))
}
seconds <- system.time(
  fit <- cv.glmnet(
    X, y, offset = if (length(offset)) offset, lambda = alphas, foldid = folds,
    family = given[1], alpha = as.numeric(given[2]), standardize = FALSE
  )
)
paths <- coef(fit$glmnet.fit)
paths <- lapply(if (is.list(paths)) paths else list(paths), as.vector)
answer <- c(seconds[["user.self"]] + seconds[["sys.self"]], unlist(paths))
writeBin(answer, file("/dev/stdout", "wb", raw = TRUE))
