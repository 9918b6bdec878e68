@echo off
rem The stand-in player on Windows. The process id that the trainer is given is this shell's.
set "PYTHONPATH=%~dp0;%PYTHONPATH%"
set OPENBLAS_NUM_THREADS=1
set OMP_NUM_THREADS=1
if not defined STANDIN_PYTHON set STANDIN_PYTHON=python
"%STANDIN_PYTHON%" -B -m unity_standin %*
exit /b %errorlevel%
