# needs: libreoffice-writer
echo '<h1>Minutes</h1><table><tr><td>apples<td>12</table>' >minutes.html
soffice --headless --convert-to 'docx:MS Word 2007 XML' minutes.html
soffice --headless --convert-to pdf minutes.docx
prints %PDF head -c 4 minutes.pdf
soffice --headless --convert-to txt minutes.docx
grep apples minutes.txt
