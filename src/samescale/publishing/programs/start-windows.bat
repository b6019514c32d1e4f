@echo off
rem Double-click this file to open the page. README.md says more.
setlocal
set "python="
python -c "" >nul 2>nul && set "python=python"
py -3 -c "" >nul 2>nul && set "python=py -3"
if not defined python (
    echo This needs Python. Install the version that README.md names from https://www.python.org/downloads/, and start again.
    pause
    exit /b 1
)
if not exist "%~dp0start.py" (
    echo Extract the whole directory first, and start again from there.
    pause
    exit /b 1
)
%python% "%~dp0start.py" %*
if errorlevel 1 if "%~1"=="" pause
