# This is NOT Bioconductor's vsn. It is our own script, which minimises the likelihood of docs/methods/arrays.md
# with R's general optimiser, trims as that page says, and summarises with R's medpolish.
# It checks our derivatives, Newton steps and trimming. tests/real/ compares with the package itself.
source("arrays.R")

stabilised <- function(x, a, b) t(a + exp(b) * t(x))
split_parameters <- function(p) list(a = p[seq_len(length(p) / 2)], b = p[-seq_len(length(p) / 2)])

likelihood <- function(p, x) with(split_parameters(p), {
  z <- stabilised(x, a, b)
  r <- asinh(z) - rowMeans(asinh(z))
  length(x) / 2 * (log(2 * pi * mean(r^2)) + 1) + sum(log1p(z^2)) / 2 - nrow(x) * sum(b)
})

gradient <- function(p, x) with(split_parameters(p), {
  z <- stabilised(x, a, b)
  r <- asinh(z) - rowMeans(asinh(z))
  q <- r / (mean(r^2) * sqrt(1 + z^2)) + z / (1 + z^2)
  c(colSums(q), exp(b) * colSums(q * x) - nrow(x))
})

trim <- function(h) {
  scatter <- rowSums((h - rowMeans(h))^2)
  slice <- as.integer(cut(rank(rowMeans(h)), 5))
  slice == 1 | scatter <= ave(scatter, slice, FUN = function(values) quantile(values, 0.9))
}

parameters <- c(rep(0, ncol(probes)), -log(apply(probes, 2, median)))
kept <- rep(TRUE, nrow(probes))
for (fit in 1:4) {
  control <- list(reltol = 1e-16, maxit = 10000)
  parameters <- optim(parameters, likelihood, gradient, x = probes[kept, ], method = "BFGS", control = control)$par
  h <- with(split_parameters(parameters), asinh(stabilised(probes, a, b)))
  kept <- trim(h)
}
output <- h / log(2) - (1 + mean(split_parameters(parameters)$b) / log(2))
polished <- function(rows) with(suppressWarnings(medpolish(output[rows, ], trace.iter = FALSE)), overall + col)
expression <- t(sapply(split(seq_along(probesets), probesets), polished))
save_table(expression, "vsn_likelihood.tsv")
