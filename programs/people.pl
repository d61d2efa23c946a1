% Five activities (the data set of Sensors 25(19):6220) as compositions of three body concepts.
%
% The descriptions come from the activities' names and were not checked against video.

nn(height_net,  [X], V, [level, falls, rises])     :: body_height(X, V).
nn(posture_net, [X], V, [standing, seated, lying]) :: final_posture(X, V).
nn(pace_net,    [X], V, [steady, quick])           :: pace(X, V).

% Most combinations, such as rising into a lying posture, are none of the five.
intended(gaps).

activity(X, fall)     :- body_height(X, falls), final_posture(X, lying),    pace(X, quick).
activity(X, lie_down) :- body_height(X, falls), final_posture(X, lying),    pace(X, steady).
activity(X, sit_down) :- body_height(X, falls), final_posture(X, seated),   pace(X, steady).
activity(X, get_up)   :- body_height(X, rises), final_posture(X, standing), pace(X, steady).
activity(X, walk)     :- body_height(X, level), final_posture(X, standing), pace(X, steady).
