# The request loop of an interpreter of R. interpreter.go describes the frames.
function(requests, replies) {
  replies <- file(replies, "wb", raw = TRUE)
  hidden <- list() # what the next cell's own variables have taken the place of
  plots <- file.path(tempdir(), "plots")
  dir.create(plots)
  drawn <- 0
  options(warn = 1, device = function(...) {
    drawn <<- drawn + 1
    grDevices::png(file.path(plots, sprintf("%09d-%%06d.png", drawn)), 840, 840, res = 120)
    own <<- c(own, grDevices::dev.cur())
  })
  own <- NULL # the devices that this has opened

  frame <- function(kind, payload = raw()) {
    if (is.character(payload)) payload <- charToRaw(enc2utf8(paste(payload, collapse = "\n")))
    c(charToRaw(kind), writeBin(length(payload), raw(), endian = "little"), as.raw(payload))
  }
  send <- function(data) {
    writeBin(data, replies)
    flush(replies)
  }
  shown <- function(mime, data, mark = raw()) c(frame("o", mark), frame("m", mime), frame("d", data))
  failure <- function(name, message) {
    c(frame("n", name), frame("v", message), frame("b", paste0(name, ": ", message, "\n")))
  }

  run <- function(source) {
    fields <- list()
    add <- function(field) fields[[length(fields) + 1]] <<- field
    # An interrupt that came too late for the last cell is not for this one.
    tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity)
    tryCatch(
      allowInterrupts({
        send(frame("S"))
        statements <- parse(text = gsub("^\ufeff|\r(?=\n)", "", source, perl = TRUE), encoding = "UTF-8")
        for (index in seq_along(statements)) {
          result <- withVisible(eval(statements[[index]], globalenv()))
          text <- if (result$visible) utils::capture.output(eval(quote(print(value)), result, globalenv()))
          if (length(text)) add(shown("text/plain", text, if (index == length(statements)) "value" else raw()))
        }
      }),
      error = function(error) add(failure("Error", conditionMessage(error))),
      interrupt = function(...) add(failure("Interrupted", "the code was interrupted"))
    )
    for (device in intersect(own, grDevices::dev.list())) try(grDevices::dev.off(device))
    own <<- NULL
    for (plot in list.files(plots, full.names = TRUE)) {
      add(shown("image/png", readBin(plot, "raw", file.size(plot))))
      unlink(plot)
    }
    for (name in names(hidden)) set(name, hidden[[name]])
    hidden <<- list()
    flush(stdout())
    send(frame("D", unlist(fields)))
  }

  set <- function(name, value) {
    if (is.na(value)) Sys.unsetenv(name) else do.call(Sys.setenv, structure(list(value), names = name))
  }

  suspendInterrupts(repeat {
    kind <- rawToChar(readBin(requests, "raw", 1))
    if (kind == "") quit("no")
    payload <- readBin(requests, "raw", readBin(requests, "integer", endian = "little"))
    text <- rawToChar(replace(payload, payload == 0, as.raw(1))) # which a string cannot hold, and the parser refuses
    Encoding(text) <- "UTF-8"
    if (kind == "K") {
      run(text)
    } else if (kind != "R") {
      name <- sub("=.*", "", text)
      if (kind == "E" && is.null(hidden[[name]])) hidden[[name]] <- Sys.getenv(name, NA)
      set(name, sub("^[^=]*=", "", text))
    }
  })
}
