# needs: maven default-jdk-headless junit5 libmaven-compiler-plugin-java libmaven-resources-plugin-java libmaven-jar-plugin-java
mkdir -p src/main/java
echo 'public class Main { public static void main(String[] a) { System.out.print(6 * 7); } }' >src/main/java/Main.java
cat >pom.xml <<'END'
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>demo</groupId><artifactId>demo</artifactId><version>1</version>
  <properties><maven.compiler.source>11</maven.compiler.source><maven.compiler.target>11</maven.compiler.target></properties>
</project>
END
cp -rs /usr/share/maven-repo repository
# Debian has one version of each plugin.
goal() { echo "org.apache.maven.plugins:maven-$1-plugin:$(ls repository/org/apache/maven/plugins/maven-$1-plugin | tail -1):$2"; }
mvn --offline --batch-mode -Dmaven.repo.local=repository "$(goal resources resources)" "$(goal compiler compile)" "$(goal jar jar)"
prints 42 java -cp target/demo-1.jar Main
