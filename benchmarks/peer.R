# The R baselines of the benchmarks. Usage: Rscript peer.R JOB ARGUMENT...
# No job writes its result. The layout and the values are parsed in advance, as from an installed package.
arguments <- commandArgs(TRUE)
job <- arguments[1]
list_cel_files <- function(directory) list.files(directory, "CEL.gz$", full.names = TRUE)
read_float64_matrix <- function(path, sample_count) {
  matrix(readBin(path, "double", file.size(path) / 8), ncol = sample_count, byrow = TRUE)
}

if (job == "layout") { # LAYOUT DIRECTORY OUTPUT. Not timed.
  path <- arguments[2]
  if (grepl("cdf$", path)) {
    layout <- makecdfenv::make.cdf.env(basename(path), cdf.path = dirname(path), verbose = FALSE)
  } else {
    probes <- read.delim(path)
    columns <- affyio::read.celfile.header(list_cel_files(arguments[3])[1])[[2]][1]
    cells <- split(probes[[2]] + columns * probes[[3]] + 1, probes[[1]])
    layout <- list2env(lapply(cells, function(pm) cbind(pm = pm, mm = NA)))
  }
  saveRDS(layout, arguments[4])
} else if (job == "rma") { # LAYOUT DIRECTORY
  suppressMessages(library(affy))
  layout <- readRDS(arguments[2])
  result <- just.rma(filenames = list_cel_files(arguments[3]), cdfname = "layout", verbose = FALSE)
} else if (job == "pamr") { # DOUBLES SHEET
  library(pamr)
  sheet <- read.csv(arguments[3])
  data <- list(x = read_float64_matrix(arguments[2], nrow(sheet)), y = factor(sheet$class))
  result <- pamr.cv(pamr.train(data), data)
} else if (job == "ridge") { # DOUBLES SHEET
  suppressMessages(library(glmnet))
  sheet <- read.csv(arguments[3])
  values <- t(read_float64_matrix(arguments[2], nrow(sheet)))
  result <- cv.glmnet(values, survival::Surv(sheet$months, sheet$died), family = "cox", alpha = 0)
} else if (job == "ssgsea") { # DOUBLES SHEET GMT
  sheet <- read.csv(arguments[3])
  values <- read_float64_matrix(arguments[2], nrow(sheet))
  dimnames(values) <- list(sprintf("ENSG%011d", seq_len(nrow(values)) - 1), sheet$sample)
  rows <- strsplit(readLines(arguments[4]), "\t")
  gene_sets <- setNames(lapply(rows, tail, -2), sapply(rows, head, 1))
  scores <- GSVA::gsva(values, gene_sets, method = "ssgsea", ssgsea.norm = FALSE, verbose = FALSE)
  curves <- apply(scores, 1, function(score) pROC::roc(sheet$class, score, direction = "<", ci = TRUE, quiet = TRUE))
  result <- lapply(curves[-1], function(curve) pROC::roc.test(curve, curves[[1]]))
}
