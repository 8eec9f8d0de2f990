# needs: r-base-core
Rscript - <<'END'
model <- lm(mpg ~ wt, mtcars)
stopifnot(round(coef(model)[["wt"]], 2) == -5.34)
png("plot.png")
plot(mpg ~ wt, mtcars)
abline(model)
dev.off()
stopifnot(unlist(parallel::mclapply(1:4, sqrt, mc.cores = 2)) == sqrt(1:4))
cluster <- parallel::makeCluster(2)
stopifnot(parallel::parSapply(cluster, 1:4, sqrt) == sqrt(1:4))
parallel::stopCluster(cluster)
END
test -s plot.png
