# R8 and ProGuard read this from the jar. The native library finds these classes and their members by name.
-keep class baton.** { *; }
