# needs: pandoc
printf '# Title\n\nSome *stress*, and a table.\n\n| a | b |\n|---|---|\n| 1 | 2 |\n' >note.md
pandoc note.md -o note.docx
pandoc note.docx --standalone --metadata title=Note -o note.epub
pandoc note.epub -o note.html
grep '<em>stress</em>' note.html
grep '<td>2</td>' note.html
