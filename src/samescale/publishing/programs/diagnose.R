# Diagnose samples with the signature in this directory. It needs jsonlite, and affyio for CEL files.
#
#   Rscript diagnose.R FILE...                              prints a table with a row for each sample
#   Rscript diagnose.R --signature SITE.signature FILE...   uses another signature
#
# A FILE is a CEL file, or a CSV or TSV table with a header, the signature's ids in its first column, and a column for
# each sample. In a session, source("diagnose.R") and call diagnose_files(read_signature(path), files).
# The exit status is 0; 1 after an error; or 3 if some sample got no call.

SUPPORTED <- list(
  scale = c("rma", "counts", "log-cpm", "reference", "quantile", "none"),
  rule = c("centroids", "weights", "correlation", "uncentred_correlation", "pairs", "singscore", "ssgsea"),
  `decision rule` = c("best_score", "calibration", "operating_point", "softmax", "cut_offs", "logistic")
)
# The checks with which diagnose.py could withhold a call that this program gives, by scale.
OMITTED_CHECKS <- list(
  counts = "in full that the values are raw counts",
  `log-cpm` = "in full that the values are raw counts",
  reference = "that the values are logged or linear as the study's are"
)

stop_unsupported <- function(...) stop("diagnose.R does not support ", ..., ". Use diagnose.py.", call. = FALSE)

# Signals that a sample cannot be put on the scale.
reject_sample <- function(...) stop(errorCondition(paste0(...), class = "incompatible"))

read_npy <- function(path) {
  bytes <- readBin(path, "raw", file.size(path))
  header_size <- readBin(bytes[9:10], "integer", size = 2, signed = FALSE, endian = "little")
  header <- rawToChar(bytes[10 + seq_len(header_size)])
  values <- bytes[-seq_len(10 + header_size)]
  if (grepl("u1", header)) return(as.integer(values))
  readBin(values, if (grepl("i4", header)) "integer" else "double", length(values), endian = "little")
}

read_signature <- function(path) {
  directory <- tempfile()
  on.exit(unlink(directory, recursive = TRUE))
  if (!length(suppressWarnings(unzip(path, exdir = directory)))) stop(path, " is not a signature.", call. = FALSE)
  signature <- jsonlite::read_json(file.path(directory, "manifest.json"), simplifyVector = TRUE)
  if (!signature$version$major %in% 2:3 || signature$kind != "signature")
    stop_unsupported("a ", signature$kind, " of format ", signature$version$major)
  used <- c(signature$scale$method, signature$rule$name, signature$calling$name)
  for (index in which(!mapply(`%in%`, used, SUPPORTED))) stop_unsupported("the ", names(SUPPORTED)[index], " ", used[index])
  members <- names(signature$members)
  signature$arrays <- setNames(lapply(file.path(directory, members), read_npy), sub("\\.npy$", "", members))
  signature
}

# Returns a list of raw samples by name. Each has one value for each probe or feature.
read_samples <- function(signature, path) {
  if (!file.exists(path)) stop(path, " does not exist.", call. = FALSE)
  chip <- signature$scale$chip
  if (is.null(chip)) return(read_table_samples(signature, path))
  cel <- affyio::read.celfile(path, intensity.means.only = TRUE)
  chip_types <- setdiff(tolower(c(chip$chip_type, cel$HEADER$cdfName)), "")
  if (length(cel$INTENSITY$MEAN) != chip$columns * chip$rows || length(chip_types) > 1)
    stop(path, " is of another chip than ", chip$chip_type, ".", call. = FALSE)
  name <- sub("(\\.cel)?(\\.gz)?$", "", basename(path), ignore.case = TRUE)
  setNames(list(cel$INTENSITY$MEAN[signature$arrays[["chip/pm"]] + 1]), name)
}

# Returns "ct" or "delta-ct" if the id column's name, or most of the others, say so; otherwise NULL.
find_declared_units <- function(header) {
  patterns <- c(`delta-ct` = "(\u0394|\u2206|delta|\\bd?d)[ .-]?c[tqp]\\b", ct = "\\bcr?[tqp]\\b")
  for (units in names(patterns)) {
    is_match <- grepl(patterns[[units]], gsub("_", " ", header, useBytes = TRUE), ignore.case = TRUE, useBytes = TRUE)
    if (is_match[1] || mean(is_match[-1]) > 0.5) return(units)
  }
}

read_table_samples <- function(signature, path) {
  separator <- if (grepl("\t", readLines(path, 1), useBytes = TRUE)) "\t" else ","
  table <- read.csv(path, sep = separator, colClasses = "character", check.names = FALSE, fill = FALSE, row.names = NULL)
  ids <- trimws(table[[1]])
  samples <- lapply(table[-1], type.convert, as.is = TRUE)
  if (!length(samples) || !all(vapply(samples, is.numeric, TRUE)))
    stop_unsupported(path, ", which is not a table of one column of ids and columns of numbers")
  if (anyDuplicated(ids) || anyDuplicated(names(samples))) stop_unsupported("the repeated ids or samples of ", path)
  if (any(grepl("^(ntc|no.?template|d*h2o|water)", names(samples), ignore.case = TRUE)))
    stop_unsupported("the control wells of ", path)
  units <- c(signature$scale$matrix$reading$units, "")[1]
  declared_units <- find_declared_units(names(table))
  if (length(declared_units) && declared_units != units)
    stop_unsupported("the units of ", path, ", which are not the study's")
  if (units %in% c("ct", "delta-ct") && anyDuplicated(sub("\\.[0-9]+$", "", names(samples))))
    stop_unsupported("the replicate wells of ", path)
  values <- unlist(samples)
  if (units == "ct" && any(values <= 0 | values > 100, na.rm = TRUE) || units == "delta-ct" && any(values %in% c(40, 999)))
    stop_unsupported("the codes for undetected genes in ", path)
  rows <- match(signature$features, ids)
  normalize_ids <- function(ids) sub("^(ENS[A-Z]*[0-9]+)\\.[0-9]+$", "\\1", toupper(ids))
  if (any(normalize_ids(signature$features[is.na(rows)]) %in% normalize_ids(setdiff(ids, signature$features))))
    stop_unsupported("the ids of ", path, " that differ from the signature's in letter case or Ensembl version")
  lapply(samples, function(values) ifelse(is.finite(values[rows]), values[rows], NA) * if (units == "delta-ct") -1 else 1)
}

map_ranks_to_quantiles <- function(quantiles, values) {
  (quantiles[floor(rank(values))] + quantiles[ceiling(rank(values))]) / 2
}

# Returns whether an array is saturated, or has dark, bright or flat patches. `values` are its probes' intensities.
has_artifact <- function(signature, values) {
  if (mean(values >= 0.95 * sort(values)[ceiling(0.995 * length(values))]) >= 0.07) return(TRUE)
  size <- c(signature$scale$chip$columns, signature$scale$chip$rows)
  image <- replace(matrix(NA_real_, size[1], size[2]), signature$arrays[["chip/pm"]] + 1, log2(pmax(values, 1)))
  centers <- cbind((0:699 * (sqrt(5) - 1) / 2) %% 1 * size[1], (0:699 + 0.5) / 700 * size[2])
  get_quantiles <- function(x, probabilities) sort(x)[floor(probabilities * sum(!is.na(x))) + 1]
  is_anomalous <- function(probe_count, max_shift, min_contrast_ratio) {
    width <- round(sqrt(probe_count / mean(!is.na(image))))
    if (sum(!is.na(image)) < 20 * probe_count || width > min(size)) return(FALSE)
    patches <- apply(centers, 1, simplify = FALSE, function(center) {
      start <- pmin(pmax(trunc(center - width %/% 2), 0), size - width)
      image[start[1] + 1:width, start[2] + 1:width]
    })
    patches <- Filter(function(patch) sum(!is.na(patch)) >= 0.6 * probe_count, patches)
    if (!length(patches)) return(FALSE)
    quantiles <- vapply(patches, get_quantiles, numeric(3), c(0.08, 0.5, 0.92))
    shifts <- quantiles - apply(quantiles, 1, get_quantiles, 0.5)
    contrasts <- quantiles[3, ] - quantiles[1, ]
    is_flat <- contrasts < min_contrast_ratio * max(get_quantiles(contrasts, c(0.5, 0.9)) / 1:2)
    mean(shifts[1, ] < -max_shift & shifts[2, ] < -max_shift / 2 | shifts[1, ] > max_shift | is_flat) >= 0.04
  }
  any(mapply(is_anomalous, c(9, 20, 48, 144), c(2.2, 1.5, 1.1, 0.75), c(0.05, 0.2, 0.3, 0.4)))
}

# Returns the expression of each feature.
apply_scale <- function(signature, values, is_informative) {
  arrays <- signature$arrays
  parameters <- signature$scale$parameters
  reference <- arrays[["scale/reference_features"]] + 1
  missing_count <- sum(is.na(values[is_informative]))
  if (missing_count > max(2, min(0.9, 0.25 + sum(signature$scale$matrix$usual_gaps)) * sum(is_informative)))
    reject_sample("It lacks ", missing_count, " of the scale's features.")
  if (signature$scale$method %in% c("counts", "log-cpm")) {
    is_fractional <- mean(values[which(values > 0)] %% 1 == 0) < 0.9
    if (any(values < 0, na.rm = TRUE) || !isFALSE(is_fractional && identical(parameters$whole_share + 0, 1)))
      reject_sample("It does not hold raw counts.")
  }
  switch(signature$scale$method,
    rma = {
      if (has_artifact(signature, values)) reject_sample("It is damaged. Look at the scan's image.")
      probes <- log2(map_ranks_to_quantiles(arrays[["scale/quantiles"]], values)) - arrays[["scale/probe_effects"]]
      sizes <- diff(arrays[["chip/starts"]])
      vapply(split(probes, rep(seq_along(sizes), sizes)), median, 0)
    },
    counts = {
      ratios <- log(values[reference]) - arrays[["scale/log_means"]]
      if (!any(is.finite(ratios))) reject_sample("It has no counts for the features that give a size factor.")
      log2(values / exp(median(ratios[is.finite(ratios)])) + 1)
    },
    `log-cpm` =
      log2((values * parameters$mean_total / sum(values, na.rm = TRUE) + 2) / (parameters$mean_total + 4) * 1e6),
    reference = {
      is_detected <- switch(parameters$units + 1, values < Inf, values > 0, values < 40)
      if (!isTRUE(all(is_detected[reference]))) reject_sample("It has no signal for a reference gene.")
      logs <- switch(parameters$units + 1, values, log2(ifelse(values > 0, values, parameters$floor)), -pmin(values, 40))
      logs - mean(logs[reference])
    },
    quantile = {
      if (anyNA(values)) stop_unsupported("missing values on the scale quantile")
      if (isTRUE(parameters$centred == 1) && abs(mean(values < parameters$take_log) - 0.5) > 0.47)
        reject_sample("It is not centred as the study's values are.")
      if (isTRUE(parameters$rates == 1) && mean(values[values > 0] %% 1 == 0) > 0.15 &&
          sum(values) > 3 * sum(arrays[["scale/quantiles"]])) reject_sample("It holds counts, and the study has rates.")
      x <- map_ranks_to_quantiles(arrays[["scale/quantiles"]], values)
      if (parameters$take_log) log2((x + sqrt(x^2 + 4 * parameters$softness^2)) / 2) else x
    },
    none = {
      observed <- na.omit(values[is_informative])
      moments <- c(mean(observed), sqrt(mean((observed - mean(observed))^2)))
      if (!isTRUE(all(moments >= c(parameters$min_mean, parameters$min_deviation),
                      moments <= c(parameters$max_mean, parameters$max_deviation))))
        reject_sample("It seems to be in other units than the study.")
      values
    })
}

measure_distance <- function(signature, x) {
  limits <- signature$limits
  means <- signature$arrays[["limits/means"]][!is.na(x)]
  reach <- signature$arrays[["limits/reach"]][!is.na(x)]
  modules <- signature$arrays[["limits/modules"]][!is.na(x)]
  profiles <- signature$arrays[["limits/group_means"]]
  profiles <- if (is.null(profiles)) cbind(means) else matrix(profiles, length(x))[!is.na(x), , drop = FALSE]
  x <- x[!is.na(x)]
  if (limits$levelled) x <- mean(means) + (x - mean(x)) * limits$unit / sqrt(mean((x - mean(x))^2))
  excess <- sqrt(mean(pmin(pmax(abs(x - means) - reach, 0) / limits$unit, 2)^2))
  if (is.null(modules)) {
    r <- suppressWarnings(cor(x, profiles))
    r <- max(replace(r, is.na(r), 0))
  } else {
    d <- ((x - means) / reach)[modules != 0]
    d <- sign(modules[modules != 0]) * (d - mean(d))
    r <- sqrt(sum(ave(d, abs(modules[modules != 0]))^2) / sum(d^2))
  }
  max(excess, limits$pattern_weight * (1 - if (is.na(r)) 0 else r), na.rm = TRUE)
}

score_gene_set <- function(signature, x, signs) {
  ranked <- signature$arrays[["rule/ranked"]] + 1
  ranked <- ranked[!is.na(x[ranked])]
  N <- length(ranked)
  ranks <- rank(x[ranked], ties.method = if (signature$rule$name == "singscore") "min" else "last")
  weights <- floor(rank(x[ranked]))^0.25
  score <- function(genes) {
    is_member <- ranked %in% (signature$arrays[["rule/genes"]][genes] + 1)
    r <- ranks[is_member]
    n <- length(r)
    if (n == 0) 0 else if (signature$rule$name == "singscore") (mean(r) - (n + 1) / 2) / (N - n) - 0.5 else
      (weighted.mean(r, weights[is_member]) - (N * (N + 1) / 2 - sum(r)) / (N - n)) *
        signature$rule$parameters$ranked_count / N
  }
  score(signs > 0) - score(signs < 0)
}

subtract_pairs <- function(arrays, values) values[arrays[["rule/first"]] + 1] - values[arrays[["rule/second"]] + 1]

find_best_class <- function(scores) if (sum(scores == max(scores)) > 1) NA else names(which.max(scores))

make_decision <- function(signature, x, z, coefficients) {
  arrays <- signature$arrays
  rule <- signature$rule
  calling <- signature$calling
  scores <- unname(switch(rule$name,
    centroids = colSums(coefficients * (z - coefficients / 2)) + log(signature$arrays[["rule/priors"]]),
    weights = colSums(coefficients * z) + signature$arrays[["rule/intercepts"]],
    singscore = , ssgsea = score_gene_set(signature, x, arrays[["rule/coefficients"]]),
    pairs = {
      differences <- subtract_pairs(arrays, x[arrays[["rule/genes"]] + 1])
      differences <- ifelse(is.na(differences), subtract_pairs(arrays, arrays[["rule/center"]]), differences)
      sum(arrays[["rule/pair_weights"]][differences > 0]) + rule$parameters$intercept
    },
    correlation = , uncentred_correlation = {
      r <- suppressWarnings(cor(z, coefficients, method = if (rule$parameters$by_rank) "spearman" else "pearson"))
      replace(drop(r), is.na(r), 0)
    }))
  if (calling$name %in% c("cut_offs", "logistic")) {
    percentile <- approx(calling$risks, calling$percentiles, scores, rule = 2, ties = "ordered",
                         method = if (length(calling$risks) > 1) "linear" else "constant")$y
    result <- list(call = rule$classes[sum(calling$cut_offs < scores) + 1], risk = scores, percentile = percentile)
    if (calling$name == "logistic") result$probabilities <- plogis(c(-scores, scores))
    return(result)
  }
  names(scores) <- rule$classes
  result <- list(call = find_best_class(scores), scores = scores)
  if (endsWith(rule$name, "correlation") && max(scores) < 0.1) result$call <- NA
  if (calling$name == "softmax") result$probabilities <- proportions(exp(scores - max(scores)))
  if (calling$name %in% c("calibration", "operating_point")) {
    odds <- exp((scores - max(scores)) / calling$temperature)
    result$probabilities <- (calling$held_out * odds / sum(odds) + 1) / (calling$held_out + length(scores))
    cut_off_call <- result$call
    if (calling$name == "operating_point") {
      positive <- calling$positive_index + 1
      is_positive <- result$probabilities[positive] >= calling$cut_off
      cut_off_call <- if (is_positive) names(scores)[positive] else find_best_class(scores[-positive])
    }
    result$call <- if (isTRUE(result$probabilities[as.character(cut_off_call)] >= calling$min_probability)) cut_off_call else NA
  }
  result
}

remove_batch <- function(arrays, x) {
  if (is.null(arrays[["batches/features"]])) return(x)
  features <- arrays[["batches/features"]] + 1
  offsets <- cbind(0, matrix(arrays[["batches/offsets"]], length(features)))
  nearest <- which.min(colSums((x[features] - arrays[["batches/means"]] - offsets)^2, na.rm = TRUE))
  replace(x, features, x[features] - offsets[, nearest])
}

measure_tissue_distance <- function(signature, x) {
  tissue <- signature[["tissue"]]
  if (is.null(tissue)) return(0)
  values <- na.omit(x[signature$arrays[["tissue/features"]] + 1])
  sqrt(sum(mapply(function(markers, low, high) {
    observed <- na.omit(x[markers + 1])
    if (2 * length(observed) < length(markers)) return(0)
    score <- round(mean(sapply(observed, function(value) mean((values < value) + (values == value) / 2))^5), 4)
    max(low - score, score - high, 0)
  }, tissue$markers, tissue$low, tissue$high)^2))
}

is_far_from_class <- function(signature, x, call) {
  profiles <- signature$class_profiles
  index <- match(call, profiles$classes)
  if (is.na(index)) return(FALSE)
  spreads <- signature$arrays[["class_profiles/spreads"]]
  means <- matrix(signature$arrays[["class_profiles/means"]], length(spreads))
  z <- (x[signature$arrays[["class_profiles/features"]] + 1] - means[, index]) / spreads
  q <- (((means[, index] - rowMeans(means)) / spreads)^2)[!is.na(z)]
  is_rule_gene <- (signature$arrays[["class_profiles/features"]] %in% signature$arrays[["rule/genes"]])[!is.na(z)]
  z <- z[!is.na(z)] / sqrt(1 + 1 / profiles$sizes[index])
  counts <- pmax(1, pmin(pmax(10, floor(c(0.05, 0.005) * length(z))), length(z) %/% 2))
  weights <- pmax(q - c(sort(q, decreasing = TRUE), 0)[counts[1] + 1], 0)
  top <- mean(abs(head(sort(z, decreasing = TRUE), counts[2])))
  marker_rms <- sqrt(weighted.mean(z^2, weights))
  rule_rms <- if (any(is_rule_gene)) sqrt(mean(z[is_rule_gene]^2)) else marker_rms
  (rule_rms * marker_rms * top)^(1 / 3) / sqrt(max(1, median(abs(z)) / profiles$typical_deviation)) > profiles$limit
}

# How much all values would shift without each reference gene that disagrees with the others.
find_reference_shifts <- function(signature, x, is_informative) {
  features <- signature$arrays[["scale/reference_features"]] + 1
  if (signature$scale$method != "reference" || length(features) < 2 || !all(is_informative[features])) return(NULL)
  indices <- match(features, which(is_informative))
  deviations <- x[features] - signature$arrays[["limits/means"]][indices]
  is_suspect <- length(features) == 2 | seq_along(features) == which.max(abs(deviations))
  is_discordant <- abs(deviations) > pmax(signature$arrays[["limits/reach"]][indices], 0.5)
  deviations[is_suspect & is_discordant] / (length(features) - 1)
}

diagnose_expression <- function(signature, x, is_informative) {
  arrays <- signature$arrays
  distance <- measure_distance(signature, x[is_informative])
  reference_shifts <- find_reference_shifts(signature, x, is_informative)
  x <- remove_batch(arrays, x)
  z <- (x[arrays[["rule/genes"]] + 1] - arrays[["rule/center"]]) / arrays[["rule/spread"]]
  if (signature$rule$name == "uncentred_correlation") z <- x[arrays[["rule/genes"]] + 1]
  coefficients <- matrix(arrays[["rule/coefficients"]], length(z), byrow = TRUE)
  bounds <- matrix(arrays[["rule/plausible"]], length(z), byrow = TRUE)
  weights <- if (grepl("centroids|correlation", signature$rule$name)) apply(coefficients, 1, var) else
    rowSums(abs(coefficients))
  missing_weight <- if (signature$rule$name != "pairs") weighted.mean(is.na(z), weights) else
    weighted.mean(is.na(subtract_pairs(arrays, z)), abs(arrays[["rule/pair_weights"]]))
  tissue_distance <- measure_tissue_distance(signature, x)
  reasons <- c(
    if (distance > signature$limits$incompatible) "It is too far from the study.",
    if (missing_weight > 1 / 3) "Its missing genes have over a third of the rule's weight.",
    if (tissue_distance > 0.7) "It seems to be of another tissue.")
  if (length(reasons)) return(list(call = NA, status = "incompatible", distance = distance, note = reasons))

  decide_with <- function(genes, shift = 0) {
    excluded <- arrays[["rule/genes"]][setdiff(seq_along(z), genes)] + 1
    shifted <- z + shift / if (signature$rule$name == "uncentred_correlation") 1 else arrays[["rule/spread"]]
    make_decision(signature, replace(x + shift, excluded, NA), shifted[genes], coefficients[genes, , drop = FALSE])
  }
  changes_call <- function(shift) !identical(decide_with(which(!is.na(z)), shift)$call, result$call)
  result <- decide_with(which(!is.na(z)))
  in_range <- which(z >= bounds[, 1] & z <= bounds[, 2])
  has_dominant_outlier <- length(setdiff(which(!is.na(z) & weights > sum(weights) / 3), in_range)) > 0
  withholding_reasons <- c(setdiff(signature$withholding_reason, ""),
                           if (tissue_distance > 0.4) "It seems to be of another tissue.")
  has_withholding_reason <- length(withholding_reasons) > 0
  reasons <- if (has_withholding_reason) withholding_reasons[1] else
    if (is.na(result$call)) "No class scores clearly enough." else
    if (!length(in_range) || has_dominant_outlier || !identical(decide_with(in_range)$call, result$call))
      "The call depends on values far outside the study's range." else
    if (any(vapply(reference_shifts, changes_call, NA)))
      "The call depends on a reference gene that disagrees with the others." else
    if (is_far_from_class(signature, x, c(names(which.max(result$scores)), result$call)[1]))
      "It resembles none of the classes."
  if (length(reasons)) result$call <- NA
  if (has_withholding_reason) result$percentile <- NULL
  status <- if (length(reasons)) "indeterminate" else if (distance > signature$limits$unusual) "unusual" else "ok"
  c(result, list(status = status, distance = distance, note = reasons))
}

list_cautions <- function(signature) {
  checks <- signature[["checks"]]
  omitted <- c(OMITTED_CHECKS[[signature$scale$method]],
               if (is.null(signature$scale$chip)) "in full that a table's quantity and units are the study's")
  c(unlist(signature$provenance$cautions), unlist(signature$evidence$cautions),
    if (length(checks)) checks$finding[checks$outcome != "passed"],
    sprintf("Unlike diagnose.py, this program does not check %s.", c(omitted, "the signature's checksums")),
    "README.md has any cautions about the strength of the evidence.")
}

# Returns a data frame with a row for each sample. Its columns are named as those of diagnose.py.
diagnose_files <- function(signature, paths) {
  samples <- do.call(c, lapply(paths, read_samples, signature = signature))
  is_informative <- if (is.null(signature$scale$chip)) signature$arrays[["matrix/informative"]] == 1 else TRUE
  name_by_class <- function(prefix, values) {
    if (length(values)) setNames(as.list(values), paste0(prefix, signature$rule$classes))
  }
  rows <- Map(function(name, values) {
    result <- tryCatch(
      diagnose_expression(signature, apply_scale(signature, values, is_informative), is_informative),
      incompatible = function(error) list(call = NA, status = "incompatible", note = conditionMessage(error)))
    c(sample = name, result[c("call", "status")], name_by_class("p_", result$probabilities),
      name_by_class("score_", result$scores), result[intersect(c("risk", "percentile", "distance"), names(result))],
      note = paste(c(result$note, list_cautions(signature)), collapse = " "))
  }, names(samples), samples)
  columns <- names(rows[[which.max(lengths(rows))]])
  get_column <- function(column) unname(sapply(rows, function(row) c(row[[column]], NA)[1]))
  data.frame(sapply(columns, get_column, simplify = FALSE), check.names = FALSE)
}

main <- function(arguments) {
  script_argument <- grep("^--file=", commandArgs(), value = TRUE)[1]
  directory <- dirname(gsub("~+~", " ", sub("^--file=", "", script_argument), fixed = TRUE))  # Rscript's escape.
  has_signature <- identical(arguments[1], "--signature")
  paths <- if (has_signature) arguments[-(1:2)] else arguments
  if (!length(paths)) stop("Usage: Rscript diagnose.R [--signature FILE.signature] FILE...", call. = FALSE)
  signature_path <- if (has_signature) arguments[2] else
    file.path(directory, jsonlite::read_json(file.path(directory, "self-test", "expected.json"))$signature)
  table <- diagnose_files(read_signature(signature_path), paths)
  write.table(table, sep = "\t", na = "", row.names = FALSE, qmethod = "double")
  quit(status = if (anyNA(table$call)) 3 else 0)
}

if (sys.nframe() == 0) main(commandArgs(trailingOnly = TRUE))
