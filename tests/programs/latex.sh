# needs: texlive-latex-base
cat >paper.tex <<'END'
\documentclass{article}
\usepackage{amsmath}
\begin{document}
\tableofcontents
\section{Sums}
\begin{equation} \sum_{n=1}^\infty \frac{1}{n^2} = \frac{\pi^2}{6} \end{equation}
\end{document}
END
for _ in 1 2; do pdflatex -interaction nonstopmode -halt-on-error paper; done
grep Sums paper.toc
prints %PDF head -c 4 paper.pdf
